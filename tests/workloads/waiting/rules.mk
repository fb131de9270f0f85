# Programs that wait.
WAITING = $(addprefix $(OUT)/,$(basename $(notdir $(wildcard waiting/*.c))))
DEADLOCKS = $(addprefix $(OUT)/deadlock_,unoptimised frame_pointers static)
all: $(WAITING) $(DEADLOCKS)
$(OUT)/deadlock_unoptimised: FLAGS = -O0
$(OUT)/deadlock_frame_pointers: FLAGS = -fno-omit-frame-pointer
$(OUT)/deadlock_static: FLAGS = -static
$(OUT)/%: waiting/%.c burn.h ../../include/rprof.h
	$(BUILD) -I. -I../../include
$(DEADLOCKS): waiting/deadlock.c burn.h
	$(BUILD) -I.
