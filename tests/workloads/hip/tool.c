/* Another of rocprofiler-sdk's tools, which says whether it was taken, and in which place. */
#include "sdk.h"
#include <stdio.h>

static int initialize(void *finalize, void *data) { return 0; }

rocprofiler_tool_configure_result_t *rocprofiler_configure(uint32_t version, const char *text, uint32_t priority, void *id) {
    static rocprofiler_tool_configure_result_t tool = {sizeof tool, initialize, NULL, NULL};
    printf("tool %u\n", priority);
    return &tool;
}
