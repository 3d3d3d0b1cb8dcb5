#pragma once

/* Returns once all other threads of the process sleep, so that none holds a lock across a fork. */
void rig_await_lull(void);
