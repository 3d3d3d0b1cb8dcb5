/* These tests run on shm, whatever WEFT_TEST_LINK says. */
#include <stdlib.h>

__attribute__((constructor)) static void choose_link(void)
{
	setenv("WEFT_TEST_LINK", "shm", 1);
}
