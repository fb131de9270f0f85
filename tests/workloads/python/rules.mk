# What the Python programs load. They themselves run from this folder, under each interpreter.
all: $(OUT)/plugins/libcallback.so $(OUT)/python_host
$(OUT)/plugins/libcallback.so: python/callback.c burn.h
	mkdir -p $(@D)
	$(BUILD) -I. -shared -fPIC
$(OUT)/python_host: python/host.c burn.h
	$(BUILD) -I. -ldl
