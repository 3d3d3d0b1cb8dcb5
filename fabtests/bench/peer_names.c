/* The time and memory of names in an address vector, on any libfabric provider.
 *
 *   FI_PROVIDER=weft peer-names [COUNT]
 *
 * The names are variations of the endpoint's own, and nothing is sent to them. */
#include <netinet/in.h>
#include "peer_usage.h"

enum {
	BATCH = 1000,
	/* From the end of a name: a datagram queue pair's number, or weft's incarnation. */
	VARIED_AT = 16,
};

static long count = 1000000;

static void vary(char *name, size_t size, uint32_t number)
{
	struct sockaddr_in in = { .sin_family = AF_INET,
				  .sin_port = htons(1024 + number % 128),
				  .sin_addr.s_addr = htonl(INADDR_LOOPBACK + number / 128) };

	if (info->addr_format == FI_SOCKADDR_IN)
		memcpy(name, &in, sizeof(in));
	else
		memcpy(name + size - VARIED_AT, &number, sizeof(number));
}

static char *make_names(size_t *size)
{
	char own[sizeof(board->rank->name)], *names;

	*size = sizeof(own);
	CHECK(fi_getname(&ep->fid, own, size));
	EXPECT(info->addr_format != FI_ADDR_STR && *size >= VARIED_AT, "cannot make such names");
	names = malloc((size_t)count * *size);
	EXPECT(names, "no memory for the names");
	for (long i = 0; i < count; i++)
		vary(memcpy(names + (size_t)i * *size, own, *size), *size, (uint32_t)i + 1);
	return names;
}

static void rank(void)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .count = (size_t)count };
	fi_addr_t addresses[BATCH], last = FI_ADDR_NOTAVAIL;
	struct usage before;
	struct fid_av *table;
	double start, time;
	clock_t busy;
	size_t size;
	char *names;

	bench_open(bench_hints(FI_TAGGED | FI_RMA));
	names = make_names(&size);
	before = usage_now();
	busy = clock();
	start = now();
	CHECK(fi_av_open(domain, &attr, &table, NULL));
	for (long done = 0; done < count; done += BATCH) {
		int batch = (int)(count - done < BATCH ? count - done : BATCH);

		EXPECT(fi_av_insert(table, names + (size_t)done * size, (size_t)batch, addresses, 0,
				    NULL) == batch,
		       "names were refused after %ld", done);
		last = addresses[batch - 1];
	}
	time = now() - start;
	busy = clock() - busy;
	EXPECT(last == (fi_addr_t)count - 1, "the names were not taken as distinct");
	printf("%ld names: %.3f s, %.3f s of it on the CPU\n", count, time,
	       (double)busy / CLOCKS_PER_SEC);
	usage_print("a name", before, usage_now(), count);
	CHECK(fi_close(&table->fid));
	free(names);
	bench_close();
}

int main(int argc, char **argv)
{
	if (argc > 1)
		count = strtol(argv[1], NULL, 10);
	EXPECT(argc <= 2 && count > 0 && count <= INT32_MAX, "usage: peer-names [COUNT]");
	usage_prepare();
	return bench_run(1, 600, rank);
}
