# Programs that use include/rprof.h.
REGIONS = $(addprefix $(OUT)/,$(basename $(notdir $(wildcard regions/*.c regions/*.cpp))))
all: $(REGIONS)
$(OUT)/%: regions/%.c burn.h ../../include/rprof.h
	$(BUILD) -Werror -I. -I../../include
$(OUT)/%: regions/%.cpp burn.h ../../include/rprof.h
	$(CXX) $(CFLAGS) -U_GNU_SOURCE -Werror -I. -I../../include $< -o $@
