noinst_PROGRAMS += util/demo
util_demo_SOURCES = util/demo.c
util_demo_LDADD = $(FABRIC_LIBS)

bin_PROGRAMS = util/weft
util_weft_SOURCES = \
	util/command/bench.c \
	util/command/check.c \
	util/command/check.h \
	util/command/check_host.c \
	util/command/check_link.c \
	util/command/check_mtu.c \
	util/command/check_path.c \
	util/command/command.h \
	util/command/hints.c \
	util/command/hints.h \
	util/command/info.c \
	util/command/line.c \
	util/command/line.h \
	util/command/main.c \
	util/command/measure.c \
	util/command/measure.h \
	util/command/meeting.c \
	util/command/meeting.h \
	util/command/output.c \
	util/command/output.h \
	util/command/plugin.c \
	util/command/plugin.h \
	util/command/quantity.c \
	util/command/quantity.h \
	util/command/session.c \
	util/command/session.h \
	util/command/station.c \
	util/command/station.h \
	util/command/stats.c \
	util/command/trial.c \
	util/command/trial.h \
	util/command/value.c \
	util/command/value.h \
	util/command/worker.c \
	util/command/worker.h \
	util/command/workload.c \
	util/command/workload.h
util_weft_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS) \
	-DWEFT_BINDIR=\"$(bindir)\" -DWEFT_PROVIDERDIR=\"$(providerdir)\"
util_weft_LDADD = $(FABRIC_LIBS) $(JANSSON_LIBS) -ldl
dist_man1_MANS = man/weft.1
