# Programs for --functions. The functions to patch have names that start with "f_".
all: $(addprefix $(OUT)/patch_,flow flow_fixed flow_nops flow_hooks values unwinding unwinding_own unwinding_only \
	panics stacks plugins inlined shapes interrupted)
PATCH_FLOW = $(addprefix $(OUT)/patch_flow_,fixed nops hooks)
$(OUT)/patch_flow_fixed: FLAGS = -O0 -fno-pie -no-pie -fcf-protection=$(if $(findstring x86_64,$(shell $(CC) -dumpmachine)),full,none)
$(OUT)/patch_flow_nops: FLAGS = -fpatchable-function-entry=5 -D_FORTIFY_SOURCE=2
$(OUT)/patch_flow_hooks $(OUT)/patch_inlined: FLAGS = -finstrument-functions
$(OUT)/patch_unwinding_own: FLAGS = -static-libgcc -static-libstdc++ -DNO_THREADS
$(OUT)/patch_unwinding_only: FLAGS = -DNO_THREADS
$(OUT)/patch_plugins: FLAGS = -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/plugins'
$(OUT)/patch_stacks: FLAGS = -rdynamic

$(OUT)/patch_%: functions/%.c burn.h
	$(BUILD) -I.
$(PATCH_FLOW): functions/flow.c burn.h
	$(BUILD) -I.
$(OUT)/patch_unwinding $(OUT)/patch_unwinding_own $(OUT)/patch_unwinding_only: functions/unwinding.cpp burn.h
	$(CXX) $(CFLAGS) -U_GNU_SOURCE -I. $< -o $@ $(FLAGS)
$(OUT)/patch_panics: functions/panics.rs
	rustc -O $< -o $@
