# A program whose numbers of page faults and sleeps are known.
all: $(OUT)/known_events
$(OUT)/known_events: events/known_events.c burn.h ../../include/rprof.h
	$(BUILD) -Werror -I. -I../../include
