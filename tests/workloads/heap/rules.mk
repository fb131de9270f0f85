# Programs whose use of the heap is known. Without -fno-builtin, compilers leave out blocks that nothing reads.
HEAP_FLAGS = -fno-builtin -fno-optimize-sibling-calls -I.
all: $(addprefix $(OUT)/,heap_forms heap_forms_jemalloc heap_lives plugins/libown_new.so)
$(OUT)/heap_forms_jemalloc: FLAGS = -l:libjemalloc.so.2
$(OUT)/heap_forms $(OUT)/heap_forms_jemalloc: heap/forms.cpp burn.h
	$(CXX) $(CFLAGS) $(HEAP_FLAGS) -U_GNU_SOURCE -std=c++17 -fsized-deallocation $< -o $@ $(FLAGS)
$(OUT)/heap_lives: heap/lives.c burn.h ../../include/rprof.h
	$(BUILD) $(HEAP_FLAGS) -I../../include
$(OUT)/plugins/libown_new.so: heap/own_new.cpp
	mkdir -p $(@D)
	$(CXX) $(CFLAGS) $(HEAP_FLAGS) -shared -fPIC $< -o $@
