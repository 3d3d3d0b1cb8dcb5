#include <dirent.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include "endpoint.h"
#include "process.h"

/* The sanitizer's own. */
size_t __sanitizer_get_current_allocated_bytes(void);
void __sanitizer_set_report_fd(void *fd);

static int kept_stderr = -1;

static size_t count_entries(const char *path)
{
	DIR *directory = opendir(path);
	size_t count = 0;

	rig_check(directory, "cannot list %s", path);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

size_t count_descriptors(void)
{
	return count_entries("/proc/self/fd");
}

size_t count_threads(void)
{
	return count_entries("/proc/self/task");
}

size_t count_mappings(const char *text)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX];
	size_t count = 0;

	rig_check(maps, "cannot read the mappings");
	while (fgets(line, sizeof(line), maps))
		count += !!strstr(line, text);
	fclose(maps);
	return count;
}

size_t heap_used(void)
{
#ifdef __SANITIZE_ADDRESS__
	return __sanitizer_get_current_allocated_bytes();
#else
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
#endif
}

bool is_asleep(pid_t thread)
{
	char text[1024];
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%d/stat", thread);
	file = fopen(text, "re");
	rig_true(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strstr(text, ") S ");
}

void set_limit(int resource, uint64_t limit)
{
	struct rlimit both;

	rig_ok(getrlimit(resource, &both));
	both.rlim_cur = limit < both.rlim_max ? limit : both.rlim_max;
	rig_ok(setrlimit(resource, &both));
}

void await_child(pid_t child)
{
	int status;

	rig_equal(waitpid(child, &status, 0), child);
	rig_equal(status, 0);
}

void start_libfabric(void)
{
	struct fi_param *params;
	int count;

	rig_ok(fi_getparams(&params, &count));
	fi_freeparams(params);
}

int getinfo_printing(const struct fi_info *hints, char printed[TEXT_MAX])
{
	int file = memfd_create("stderr", 0);
	int saved = dup(STDERR_FILENO);
	struct fi_info *info = NULL;
	ssize_t length;
	int status;

	rig_true(file >= 0 && saved >= 0);
	rig_equal(dup2(file, STDERR_FILENO), STDERR_FILENO);
	status = fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &info);
	rig_equal(dup2(saved, STDERR_FILENO), STDERR_FILENO);
	fi_freeinfo(info);

	length = pread(file, printed, TEXT_MAX - 1, 0);
	rig_true(length >= 0);
	printed[length] = '\0';
	close(saved);
	close(file);
	return status;
}

void keep_stderr(void)
{
#ifdef __SANITIZE_ADDRESS__
	__sanitizer_set_report_fd((void *)(intptr_t)dup(STDERR_FILENO));
#endif
	kept_stderr = memfd_create("stderr", 0);
	rig_equal(dup2(kept_stderr, STDERR_FILENO), STDERR_FILENO);
}

size_t times_said(const char *text)
{
	static char said[TEXT_MAX];
	ssize_t length = pread(kept_stderr, said, sizeof(said) - 1, 0);
	size_t times = 0;

	rig_true(length >= 0);
	said[length] = '\0';
	for (const char *at = said; (at = strstr(at, text)); at++)
		times++;
	return times;
}

unsigned int number_from(const char *variable, unsigned int otherwise)
{
	const char *text = getenv(variable);
	unsigned long number;
	char *end;

	if (!text)
		return otherwise;
	number = strtoul(text, &end, 10);
	rig_check(*text && !*end, "%s is \"%s\", not a number", variable, text);
	return number;
}

bool in_full(void)
{
	return number_from("WEFT_TEST_FULL", 0);
}

unsigned int test_share(void)
{
	unsigned int share = in_full() ? 1 : number_from("WEFT_TEST_SHARE", 1);

	rig_check(share, "WEFT_TEST_SHARE is 0");
	return share;
}

unsigned int test_seed(void)
{
	return number_from("WEFT_TEST_SEED", 1);
}
