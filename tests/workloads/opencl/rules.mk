# Without OpenCL's headers these are not built, and their tests are skipped.
ifneq ($(wildcard /usr/include/CL/cl_layer.h),)
all: $(OUT)/opencl_steps $(OUT)/plugins/libother_layer.so
endif
$(OUT)/opencl_steps: opencl/opencl_steps.c burn.h ../../include/rprof.h
	$(BUILD) -Werror -lOpenCL
$(OUT)/plugins/libother_layer.so: opencl/other_layer.c
	mkdir -p $(@D)
	$(BUILD) -Werror -shared -fPIC
