/*
 * These tests run on shm, whatever WEFT_TEST_LINK says. As root, some ranks change to another user.
 * Otherwise a user namespace stands in for that user.
 */
#include <stdlib.h>

__attribute__((constructor)) static void choose_link(void)
{
	setenv("WEFT_TEST_LINK", "shm", 1);
}
