/*
 * How a process tells `weft run` that it has opened weft. The variable holds a TCP port, some
 * addresses and the path of an empty file, with a comma after each but the last. The process makes
 * that file longer if it can see it, and else connects to the port.
 */
#pragma once

/* Some launchers pass on only what starts with FI_. It is no setting, so it lacks their prefix. */
#define WEFT_NOTICE_VARIABLE "FI_WEFTRUN_NOTICE"
/* No file of another name is touched. */
#define WEFT_NOTICE_FILE "/.weft-run-"
#define WEFT_NOTICE_ADDRESSES 16
