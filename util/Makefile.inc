# The demo starts its processes and opens its endpoints as the command does.
noinst_LTLIBRARIES += util/libcommand.la
util_libcommand_la_SOURCES = \
	common/site_file.c \
	util/command/bench/bench.c \
	util/command/bench/measure.c \
	util/command/bench/measure.h \
	util/command/bench/session.c \
	util/command/bench/session.h \
	util/command/bench/workload.c \
	util/command/bench/workload.h \
	util/command/check/check.c \
	util/command/check/check.h \
	util/command/check/host.c \
	util/command/check/link.c \
	util/command/check/mpi.c \
	util/command/check/mtu.c \
	util/command/check/path.c \
	util/command/check/rails.c \
	util/command/command.h \
	util/command/endpoint.c \
	util/command/endpoint.h \
	util/command/info.c \
	util/command/job.c \
	util/command/job.h \
	util/command/line.c \
	util/command/line.h \
	util/command/oob.c \
	util/command/oob.h \
	util/command/output.c \
	util/command/output.h \
	util/command/plugin.c \
	util/command/plugin.h \
	util/command/proof.c \
	util/command/proof.h \
	util/command/quantity.c \
	util/command/quantity.h \
	util/command/run/child.c \
	util/command/run/child.h \
	util/command/run/choices.c \
	util/command/run/dry_run.c \
	util/command/run/forward.c \
	util/command/run/identify.c \
	util/command/run/notice.c \
	util/command/run/notice.h \
	util/command/run/options.c \
	util/command/run/options.h \
	util/command/run/plan.c \
	util/command/run/plan.h \
	util/command/run/program.c \
	util/command/run/program.h \
	util/command/run/recipe.c \
	util/command/run/run.c \
	util/command/run/words.c \
	util/command/run/words.h \
	util/command/stats/hints.c \
	util/command/stats/hints.h \
	util/command/stats/stats.c \
	util/command/top/columns.c \
	util/command/top/columns.h \
	util/command/top/report.c \
	util/command/top/report.h \
	util/command/top/scan.c \
	util/command/top/scan.h \
	util/command/top/tables.c \
	util/command/top/tables.h \
	util/command/top/top.c \
	util/command/value.c \
	util/command/value.h \
	util/command/worker.c \
	util/command/worker.h
util_libcommand_la_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/util $(JANSSON_CFLAGS) $(NETTLE_CFLAGS) \
	-DWEFT_BINDIR=\"$(bindir)\" -DWEFT_PROVIDERDIR=\"$(providerdir)\"
util_libcommand_la_LIBADD = $(FABRIC_LIBS) $(JANSSON_LIBS) $(NETTLE_LIBS) -ldl

bin_PROGRAMS = util/weft
util_weft_SOURCES = util/command/main.c
util_weft_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/util $(JANSSON_CFLAGS)
util_weft_LDADD = util/libcommand.la
dist_man1_MANS = man/weft.1

noinst_PROGRAMS += util/demo
util_demo_SOURCES = util/demo.c
util_demo_CPPFLAGS = $(util_weft_CPPFLAGS)
util_demo_LDADD = util/libcommand.la

# It lies beside the plugin, in the build tree too, and is installed with it.
noinst_LTLIBRARIES += prov/mca_osc_weft.la
prov_mca_osc_weft_la_SOURCES = util/openmpi/osc_weft.c
prov_mca_osc_weft_la_LDFLAGS = -module -avoid-version -shared -rpath $(providerdir)
prov_mca_osc_weft_la_LIBADD = -ldl
EXTRA_util_weft_DEPENDENCIES = prov/mca_osc_weft.la
