/* Telling `weft run` that its job uses weft. */
#pragma once

/* Does so once in a process, if that was started by it. It may wait half a second for the network. */
void weft_run_notify(void);
