# Programs that mark regions. Those named tour_* all do the same, each in its language.
API = ../../include
all: $(addprefix $(OUT)/,$(basename $(notdir $(wildcard regions/*.c regions/*.cpp regions/*.f90 regions/*.py))))
$(OUT)/%: regions/%.c burn.h $(API)/rprof.h
	$(BUILD) -Werror -I. -I$(API)
$(OUT)/%: regions/%.cpp burn.h $(API)/rprof.h
	$(CXX) $(CFLAGS) -U_GNU_SOURCE -Werror -I. -I$(API) $< -o $@
$(OUT)/%: regions/%.f90 $(API)/rprof.f90
	gfortran -O2 -g -std=f2008 -Wall -Werror -fopenmp -J $(OUT) $(API)/rprof.f90 $< -o $@
$(OUT)/%: regions/%.py ../../python/rprof.py
	install -m 644 ../../python/rprof.py $(OUT)
	install $< $@

# AMD's library is not to be had without ROCm. Like it, this stand-in does nothing unless a tool listens.
$(OUT)/roctx_ranges: $(OUT)/plugins/libroctx64.so
$(OUT)/roctx_ranges: FLAGS = -L$(OUT)/plugins -lroctx64 -Wl,-rpath,'$$ORIGIN/plugins'
$(OUT)/plugins/libroctx64.so: regions/vendors/roctx.c
	mkdir -p $(@D)
	$(BUILD) -shared -fPIC -Wno-unused-parameter
