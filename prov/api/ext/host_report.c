#include <stdlib.h>
#include <rdma/fi_ext_weft.h>
#include <common/site_file.h>
#include <weft/base/limits.h>
#include <weft/proto/pin_cache_info.h>
#include "domain_report.h"
#include "json.h"
#include "host_report.h"

/* Returns whether all are valid. */
static bool print_settings(FILE *out)
{
	struct weft_setting_view view;
	bool valid = true;

	fputs("\"settings\":[", out);
	for (size_t i = 0; weft_setting_view(i, &view); i++) {
		weft_json_begin_named(out, !i, view.variable);
		weft_json_add_text(out, "value", view.value);
		weft_json_add_bool(out, "given", view.given);
		weft_json_add_text(out, "file", view.by_site ? WEFT_SITE_FILE : NULL);
		weft_json_add_bool(out, "valid", view.valid);
		weft_json_add_text(out, "takes", view.takes);
		fputc('}', out);
		valid &= view.valid;
	}
	fputc(']', out);
	return valid;
}

static void print_resources(FILE *out, struct weft_resource *resources, int count,
			    const struct weft_settings *settings)
{
	fputs(",\"domains\":[", out);
	for (int i = 0, printed = 0; i < count; i++) {
		if (!resources[i].obstacle.reason)
			weft_report_domain(out, !printed++, resources, (size_t)count, (size_t)i,
					   settings);
	}
	fputs("],\"left_out\":[", out);
	for (int i = 0, printed = 0; i < count; i++) {
		if (!resources[i].obstacle.reason)
			continue;
		weft_json_begin_named(out, !printed++, resources[i].name);
		weft_json_add_text(out, "device", resources[i].device);
		weft_json_add_text(out, "reason", resources[i].obstacle.reason);
		weft_json_add_text(out, "remedy", resources[i].obstacle.remedy);
		weft_json_add_bool(out, "by_choice",
				   resources[i].obstacle.telling == WEFT_TELL_NOBODY);
		fputc('}', out);
	}
	fputc(']', out);
}

static void add_pin_cache(FILE *out, const struct weft_settings *settings)
{
	struct weft_pin_cache_info info;

	weft_pin_cache_query(settings, &info);
	fprintf(out, ",\"pin_cache\":{\"limit\":%jd", (intmax_t)weft_min(info.limit, INT64_MAX));
	weft_json_add_text(out, "obstacle", info.obstacle);
	weft_json_add_bool(out, "sources", info.sources);
	fputc('}', out);
}

static int print_report(FILE *out)
{
	struct weft_resource *resources = NULL;
	struct weft_settings settings;
	char refusal[WEFT_REFUSAL_MAX] = "";
	const char *problem = NULL;
	int count = 0;

	fputc('{', out);
	if (!print_settings(out) || weft_settings_read(&settings))
		problem = "a setting is wrong";
	else
		count = weft_resources_survey(&settings, &resources, refusal);
	if (refusal[0])
		problem = refusal;
	else if (count == -FI_ENODATA)
		problem = settings.iface[0] ?
				  "FI_WEFT_IFACE names no interface that is up and has an address" :
				  "no interface is up and has an address, not even loopback";
	else if (count < 0)
		return count;
	print_resources(out, resources, count, &settings);
	if (!problem)
		add_pin_cache(out, &settings);
	weft_json_add_text(out, "problem", problem);
	fputc('}', out);
	free(resources);
	return ferror(out) ? -FI_ENOMEM : 0;
}

static int survey(struct fid_fabric *fabric, char **json)
{
	char *text = NULL;
	size_t length;
	FILE *out;
	int err;

	if (!weft_fid_as(fabric, FI_CLASS_FABRIC) || !json)
		return -FI_EINVAL;
	out = open_memstream(&text, &length);
	if (!out)
		return weft_errno();
	err = print_report(out);
	if ((fclose(out) || !text) && !err)
		err = -FI_ENOMEM;
	if (err)
		free(text);
	else
		*json = text;
	return err;
}

static struct fi_weft_fabric_ops report_ops = {
	.size = sizeof(struct fi_weft_fabric_ops),
	.survey = survey,
};

int weft_host_report_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			      void *context)
{
	return weft_open_extension(FI_WEFT_FABRIC_OPS, &report_ops, name, flags, ops);
}
