#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <rdma/fi_ext_weft.h>
#include "plugin.h"
#include "endpoint.h"
#include "job.h"

static char folder[PATH_MAX];

PRINTF(1) static bool try_folder(const char *format, ...)
{
	char *path = FORMAT_ARGUMENTS(format), *file = format_text("%s/" PLUGIN_FILE, path);
	bool found = !access(file, F_OK) && realpath(path, folder);

	if (!found)
		*folder = '\0';
	free(file);
	free(path);
	return found;
}

/* As libfabric reads it: '@' before the list only sets an order, and '+' names a file. */
static bool try_provider_path(void)
{
	const char *entry = getenv("FI_PROVIDER_PATH") ?: "";

	for (entry += *entry == '@'; *(entry += strspn(entry, ":")); entry += strcspn(entry, ":")) {
		int length = (int)strcspn(entry, ":"),
		    before = length - (int)strlen("/" PLUGIN_FILE);

		if (*entry != '+' ? try_folder("%.*s", length, entry) :
				    before > 0 &&
					    !strncmp(entry + before, "/" PLUGIN_FILE,
						     strlen("/" PLUGIN_FILE)) &&
					    try_folder("%.*s", before - 1, entry + 1))
			return true;
	}
	return false;
}

/* The way from bindir to the plugin's folder is the same wherever the tree has been moved. */
static bool try_configured(const char *own)
{
	const char *from = WEFT_BINDIR "/", *to = WEFT_PROVIDERDIR;
	char up[3 * sizeof(WEFT_BINDIR) + 1] = "", *end = up;
	size_t shared = 0;

	for (size_t i = 0; from[i] && from[i] == to[i]; i++) {
		if (from[i] == '/')
			shared = i + 1;
	}
	for (size_t i = shared; from[i]; i++) {
		if (from[i] == '/' && i && from[i - 1] != '/')
			end = stpcpy(end, "../");
	}
	return try_folder("%s/%s%s", own, up, to + shared);
}

static bool try_any_lib(const char *own)
{
	char *above = format_text("%s/..", own);
	DIR *directory = opendir(above);
	const struct dirent *entry;
	bool found = false;

	while (directory && !found && (entry = readdir(directory)))
		found = !strncmp(entry->d_name, "lib", strlen("lib")) &&
			try_folder("%s/%s/libfabric", above, entry->d_name);
	if (directory)
		closedir(directory);
	free(above);
	return found;
}

static bool try_own_tree(void)
{
	char own[PATH_MAX];

	if (!realpath("/proc/self/exe", own))
		return false;
	*strrchr(own, '/') = '\0';
	return try_folder("%s/../prov/.libs", own) || try_configured(own) || try_any_lib(own);
}

const char *plugin_folder(void)
{
	return try_provider_path() || try_own_tree() ? folder : NULL;
}

const char *plugin_own_folder(void)
{
	return try_own_tree() ? folder : NULL;
}

void plugin_select(void)
{
	if (plugin_folder())
		setenv("FI_PROVIDER_PATH", folder, true);
	setenv("FI_PROVIDER", "weft", true);
}

/* NULL if libfabric has not loaded the plugin. A hook would hide whose fabric it is. */
static struct fid_fabric *open_fabric(void)
{
	struct fi_fabric_attr attr = { .name = "weft",
				       .prov_name = "weft",
				       .api_version = API_VERSION };
	struct fid_fabric *fabric;

	unsetenv("FI_HOOK");
	return fi_fabric(&attr, &fabric, NULL) ? NULL : fabric;
}

static json_t *file_of(const struct fid_fabric *fabric)
{
	char path[PATH_MAX];
	Dl_info found;

	if (!dladdr(fabric->ops, &found))
		return json_null();
	return text_value("%s", realpath(found.dli_fname, path) ?: found.dli_fname);
}

/* libfabric keeps the loader's reason to itself. */
static _Noreturn void explain_absence(void)
{
	if (!plugin_folder())
		worker_fail(0,
			    "there is no " PLUGIN_FILE
			    " beside this program, in FI_PROVIDER_PATH or where libfabric looks");
	if (!dlopen(format_text("%s/" PLUGIN_FILE, folder), RTLD_NOW))
		worker_fail(0, "the plugin cannot be loaded: %s", dlerror());
	worker_fail(0, "libfabric does not take %s/" PLUGIN_FILE "; FI_LOG_LEVEL=info shows why",
		    folder);
}

static json_t *survey(const void *plan, enum role role)
{
	struct fi_weft_fabric_ops *ops;
	struct fid_fabric *fabric;
	json_t *report;
	char *text;

	worker_note(json_pack("{ss}", "doing", "libfabric started and weft looked at the devices"));
	plugin_select();
	fabric = open_fabric();
	if (!fabric)
		explain_absence();
	if (fi_open_ops(&fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL))
		worker_fail(0, "%s is older than this command",
			    json_string_value(file_of(fabric)) ?: "the plugin");
	MUST(ops->survey(fabric, &text));
	report = json_loads(text, 0, NULL);
	free(text);
	if (!json_is_object(report))
		worker_fail(0, "the plugin's survey is no JSON object");
	json_object_set_new(report, "plugin", file_of(fabric));
	json_object_set_new(report, "libfabric", libfabric_version());
	fi_close(&fabric->fid);
	return report;
}

static json_t *look_unaided(const void *plan, enum role role)
{
	struct fid_fabric *fabric = open_fabric();
	struct fi_info *hints = fi_allocinfo(), *info;

	if (!fabric)
		return json_object();
	if (!hints || !(hints->fabric_attr->prov_name = strdup("weft")))
		worker_fail(FI_ENOMEM, "out of memory");
	return json_pack("{so sb}", "plugin", file_of(fabric), "offers",
			 !fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
}

static json_t *ask(worker_body *body, double timeout, char **error)
{
	struct job job = { .body = body, .timeout = timeout, .alone = true };
	json_t *answer = job_run(&job) ? json_incref(job.results[LEADER]) : NULL;

	*error = answer ? NULL : format_text("%s", job.error);
	job_free(&job);
	return answer;
}

json_t *plugin_survey(double timeout, char **error)
{
	return ask(survey, timeout, error);
}

json_t *plugin_as_others_see_it(double timeout, char **error)
{
	return ask(look_unaided, timeout, error);
}
