# OpenMP and Kokkos. What needs clang with libomp, or Debian's Kokkos, is built only where that is installed.
RUNTIMES = $(OUT)/runtimes
OPENMP = $(CFLAGS) -Wno-unknown-attributes -I. -fopenmp
all: $(addprefix $(RUNTIMES)/,constructs_gcc constructs_now uneven_gcc tiny_gcc relax load_teams libtool.so libteam_gcc.so \
	libteam_wheel.so libwrapper.so linked_kokkos_0 linked_kokkos_36 linked_kokkos_40)
ifneq ($(wildcard /usr/lib/llvm-*/lib/libomp.so),)
all: $(addprefix $(RUNTIMES)/,constructs_clang uneven_clang tiny_clang with_tool with_tsan libteam_clang.so)
endif
ifneq ($(wildcard /usr/include/trilinos/Kokkos_Core.hpp),)
all: $(RUNTIMES)/kernels
endif

$(RUNTIMES):
	mkdir -p $@
$(RUNTIMES)/%_gcc: runtimes/%.c burn.h | $(RUNTIMES)
	$(CC) $(OPENMP) $< -o $@
$(RUNTIMES)/%_clang: runtimes/%.c burn.h | $(RUNTIMES)
	clang $(OPENMP) $< -o $@
$(RUNTIMES)/constructs_now: runtimes/constructs.c burn.h | $(RUNTIMES)
	$(CC) $(OPENMP) -fno-plt -no-pie -Wl,-z,now,-z,relro $< -o $@
$(RUNTIMES)/with_tool: runtimes/tiny.c runtimes/tool.c | $(RUNTIMES)
	clang $(OPENMP) $^ -o $@
$(RUNTIMES)/with_tsan: runtimes/team.c | $(RUNTIMES)
	echo 'int team(void); int main(void) { return team() != 7; }' | clang $(OPENMP) -fsanitize=thread $< -xc - -o $@
$(RUNTIMES)/relax: runtimes/relax.f90 | $(RUNTIMES)
	gfortran -O2 -g -fopenmp -J $(RUNTIMES) $< -o $@
$(RUNTIMES)/load_teams: runtimes/load_teams.c burn.h | $(RUNTIMES)
	$(BUILD) -I.
$(RUNTIMES)/libtool.so: runtimes/tool.c | $(RUNTIMES)
	$(BUILD) -shared -fPIC
$(RUNTIMES)/libteam_gcc.so: runtimes/team.c | $(RUNTIMES)
	$(CC) $(OPENMP) -shared -fPIC $< -o $@
$(RUNTIMES)/libteam_clang.so: runtimes/team.c | $(RUNTIMES)
	clang $(OPENMP) -shared -fPIC $< -o $@
# With a copy of libgomp under another name, as in a Python wheel.
$(RUNTIMES)/libteam_wheel.so: runtimes/team.c | $(RUNTIMES)
	LC_ALL=C sed 's/libgomp\.so\.1/libgom2.so.1/g' "$$($(CC) -print-file-name=libgomp.so.1)" > $(RUNTIMES)/libgom2.so.1
	$(CC) $(OPENMP) -fPIC -Dteam=wheel -c $< -o $@.o
	$(CC) -shared $@.o $(RUNTIMES)/libgom2.so.1 -Wl,--defsym,team=wheel,-rpath,'$$ORIGIN' -o $@
$(RUNTIMES)/linked_kokkos_%: runtimes/linked_kokkos.c burn.h | $(RUNTIMES)
	$(BUILD) -I. -DRELEASE=$*
$(RUNTIMES)/kernels: runtimes/kernels.cpp | $(RUNTIMES)
	$(CXX) -std=c++14 -g -isystem /usr/include/trilinos $< -o $@ -ltrilinos_kokkoscore -ldl
# With only the older kind of hash table.
$(RUNTIMES)/libwrapper.so: runtimes/wrapper.c | $(RUNTIMES)
	$(BUILD) -shared -fPIC -Wl,--hash-style=sysv
