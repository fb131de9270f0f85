#!/usr/bin/env python3
import threading

import rprof


@rprof.region("outer", error=0.25)
def outer():
    for index in range(3):
        with rprof.region("step", index=index):
            rprof.counter("left", 2.5 - index)
    rprof.mark("moment")


job = rprof.Range("job", file="in.dat")
outer()
thread = threading.Thread(target=job.stop)
thread.start()
thread.join()
rprof.pause()
rprof.mark("hidden")
rprof.resume()
print("present" if rprof.is_present() else "absent")
