# A stand-in for ROCm. Each folder is an installation, chosen by LD_LIBRARY_PATH: one with no SDK (bare), one whose HIP
# has no rocprofiler-register (old), and one for each version of the SDK.
ROCM = $(OUT)/rocm
ROCM_LIBRARY = mkdir -p $(@D) && $(CC) $(CFLAGS) -Wno-unused-parameter -Wno-unused-value -Wno-missing-field-initializers -shared -fPIC $< -o $@
all: $(OUT)/hip_program $(ROCM)/old/libamdhip64.so $(ROCM)/libtool.so $(ROCM)/libtorch_cpu.so \
	$(foreach version,400 500 10201 20000,$(ROCM)/$(version)/librocprofiler-sdk.so)

$(ROCM)/bare/librocprofiler-register.so: hip/register.c
	$(ROCM_LIBRARY) -ldl
$(ROCM)/bare/libamdhip64.so: hip/runtime.c hip/runtime.h hip/sdk.h $(ROCM)/bare/librocprofiler-register.so
	$(ROCM_LIBRARY) -DSDK_VERSION=400 -L$(@D) -lrocprofiler-register
$(ROCM)/old/libamdhip64.so: hip/runtime.c hip/runtime.h hip/sdk.h
	$(ROCM_LIBRARY) -DSDK_VERSION=400 -DNO_REGISTER
$(ROCM)/%/librocprofiler-sdk.so: hip/sdk.c hip/sdk.h $(ROCM)/bare/libamdhip64.so
	$(ROCM_LIBRARY) -DSDK_VERSION=$* -ldl
	cp $(ROCM)/bare/*.so $(@D)
$(ROCM)/libtool.so $(ROCM)/libtorch_cpu.so: hip/tool.c hip/sdk.h
	$(ROCM_LIBRARY) -DSDK_VERSION=400
$(OUT)/hip_program: hip/program.c hip/runtime.h $(ROCM)/bare/libamdhip64.so $(OUT)/plugins/libroctx64.so
	$(BUILD) -fno-optimize-sibling-calls -L$(ROCM)/bare -lamdhip64 -Wl,-rpath-link,$(ROCM)/bare \
		-L$(OUT)/plugins -lroctx64 -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/plugins'
