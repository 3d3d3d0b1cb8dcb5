/* The tests of ud-tests run on ud, on Soft-RoCE. */
#include <stdlib.h>

__attribute__((constructor)) static void choose_link(void)
{
	setenv("WEFT_TEST_LINK", "ud", 1);
}
