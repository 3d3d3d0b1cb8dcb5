/* The test link's line in WEFT_LINKS. This comes before any header of weft's. */
#pragma once

#define WEFT_TEST_LINKS(X) X(DGRAM, dgram, false)
