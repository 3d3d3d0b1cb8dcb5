#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <rdma/fi_ext_weft.h>
#include <weft/base/file.h>
#include <weft/base/log.h>
#include <weft/base/limits.h>
#include "json.h"
#include "stats.h"

static pthread_mutex_t unreported_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list unreported = WEFT_LIST_INIT(unreported);

/* The parent reports its own domains, and one of its threads may have held the lock. */
static void forget_in_child(void)
{
	pthread_mutex_init(&unreported_lock, NULL);
	while (weft_list_pop(&unreported, struct weft_domain, unreported))
		;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static void print_line(FILE *stream, struct weft_domain *domain)
{
	char host[HOST_NAME_MAX + 1] = "";
	struct weft_stats stats;

	gethostname(host, sizeof(host) - 1);
	weft_md_stats(domain->md, &stats);

	fputs("{\"host\":", stream);
	weft_json_string(stream, host);
	fprintf(stream, ",\"pid\":%ld,\"domain\":", (long)getpid());
	weft_json_string(stream, domain->resource.name);
	for (size_t i = 0; weft_stat_name(i); i++)
		fprintf(stream, ",\"%s\":%" PRIu64, weft_stat_name(i),
			load_relaxed(&stats.value[i]));
	fputs("}\n", stream);
}

/* One write, so that the lines of many processes do not mix. Returns an errno. */
static int append(const char *path, const char *line, size_t length)
{
	int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
	ssize_t written;
	int err = 0;

	if (fd < 0)
		return -weft_errno();
	written = weft_file_write(fd, line, length);
	if (written != (ssize_t)length)
		err = written < 0 ? errno : ENOSPC;
	close(fd);
	return err;
}

static void report(struct weft_domain *domain)
{
	char *line = NULL, path[PATH_MAX];
	size_t length = 0;
	FILE *stream = open_memstream(&line, &length);
	int err = ENOMEM;

	if (stream) {
		print_line(stream, domain);
		if (!fclose(stream))
			err = append(domain->settings.stats_path, line, length);
	}
	free(line);
	/* Whoever set the variable wants the numbers, and the log is silent by default. */
	if (err)
		weft_print_stderr("FI_WEFT_STATS: cannot append to '%s': %s",
				  weft_printable(path, sizeof(path), domain->settings.stats_path),
				  strerror(err));
}

void weft_stats_report_register(struct weft_domain *domain)
{
	weft_list_init(&domain->unreported);
	if (!domain->settings.stats_path[0])
		return;
	pthread_mutex_lock(&unreported_lock);
	weft_list_add_tail(&unreported, &domain->unreported);
	pthread_mutex_unlock(&unreported_lock);
}

void weft_stats_report(struct weft_domain *domain)
{
	pthread_mutex_lock(&unreported_lock);
	if (weft_list_linked(&domain->unreported))
		report(domain);
	weft_list_remove(&domain->unreported);
	pthread_mutex_unlock(&unreported_lock);
}

void weft_stats_report_at_exit(void)
{
	struct weft_domain *domain;

	pthread_mutex_lock(&unreported_lock);
	while ((domain = weft_list_pop(&unreported, struct weft_domain, unreported)))
		report(domain);
	pthread_mutex_unlock(&unreported_lock);
}

static int read_counter(struct fid_domain *domain, const char *name, uint64_t *value)
{
	struct weft_stats stats;

	if (!weft_fid_as(domain, FI_CLASS_DOMAIN) || !name || !value)
		return -FI_EINVAL;
	for (size_t i = 0; weft_stat_name(i); i++) {
		if (strcmp(name, weft_stat_name(i)) == 0) {
			weft_md_stats(weft_domain(domain)->md, &stats);
			*value = load_relaxed(&stats.value[i]);
			return 0;
		}
	}
	return -FI_ENOENT;
}

static struct fi_weft_domain_ops counter_ops = {
	.size = sizeof(struct fi_weft_domain_ops),
	.counter = read_counter,
	.counter_name = weft_stat_name,
};

int weft_stats_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context)
{
	return weft_open_extension(FI_WEFT_DOMAIN_OPS, &counter_ops, name, flags, ops);
}
