# -rpath makes libtool build a shared library, although it is never installed.
check_LTLIBRARIES += fabtests/lab/libinterposer.la
fabtests_lab_libinterposer_la_SOURCES = \
	fabtests/lab/interposer/devices.c \
	fabtests/lab/interposer/domains.c \
	fabtests/lab/interposer/drivers.c \
	fabtests/lab/interposer/extended.c \
	fabtests/lab/interposer/faults.c \
	fabtests/lab/interposer/fork.c \
	fabtests/lab/interposer/hooks.c \
	fabtests/lab/interposer/interposer.h \
	fabtests/lab/interposer/model.c \
	fabtests/lab/interposer/model.h \
	fabtests/lab/interposer/queues.c \
	fabtests/lab/interposer/regions.c \
	fabtests/lab/interposer/settings.c \
	fabtests/lab/interposer/subnet.c \
	fabtests/lab/interposer/violation.c \
	fabtests/lab/interposer/windows.c
fabtests_lab_libinterposer_la_CPPFLAGS = $(AM_CPPFLAGS) $(VERBS_CFLAGS)
fabtests_lab_libinterposer_la_LDFLAGS = -rpath $(libdir) -avoid-version \
	-export-symbols-regex '^(_?ibv|interposer)_'
fabtests_lab_libinterposer_la_LIBADD = $(VERBS_LIBS) -ldl

check_PROGRAMS += fabtests/lab/interposer-tests
fabtests_lab_interposer_tests_SOURCES = fabtests/lab/interposer/selftest.c fabtests/rig/runner.c
fabtests_lab_interposer_tests_CPPFLAGS = $(AM_CPPFLAGS) $(VERBS_CFLAGS) $(CRITERION_CFLAGS)
fabtests_lab_interposer_tests_LDFLAGS = -no-install
fabtests_lab_interposer_tests_LDADD = fabtests/lab/libinterposer.la $(VERBS_LIBS) $(CRITERION_LIBS)

# Linked ahead of libibverbs, the interposer needs no LD_PRELOAD.
check_PROGRAMS += fabtests/lab/lab-tests
fabtests_lab_lab_tests_SOURCES = \
	fabtests/lab/arbiter.c \
	fabtests/lab/cable.c \
	fabtests/lab/closing.c \
	fabtests/lab/connection.c \
	fabtests/lab/contention.c \
	fabtests/lab/detours.c \
	fabtests/lab/drivers.c \
	fabtests/lab/faults.c \
	fabtests/lab/iwarp.c \
	fabtests/lab/late.c \
	fabtests/lab/loans.c \
	fabtests/lab/loopback.c \
	fabtests/lab/memlock.c \
	fabtests/lab/offload.c \
	fabtests/lab/once.c \
	fabtests/lab/pin_cache.c \
	fabtests/lab/ports.c \
	fabtests/lab/posting.c \
	fabtests/lab/probing.c \
	fabtests/lab/recall.c \
	fabtests/lab/receives.c \
	fabtests/lab/reuse.c \
	fabtests/lab/setup.c \
	fabtests/lab/shortage.c \
	fabtests/lab/stale.c \
	fabtests/lab/stopped.c \
	fabtests/lab/striping.c \
	fabtests/lab/windows.c
fabtests_lab_lab_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_lab_lab_tests_LDFLAGS = -no-install
fabtests_lab_lab_tests_LDADD = fabtests/librig.la fabtests/lab/libinterposer.la

check_PROGRAMS += fabtests/lab/cables
fabtests_lab_cables_SOURCES = fabtests/lab/cables_main.c
fabtests_lab_cables_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_lab_cables_LDFLAGS = -no-install -Wl,--as-needed
fabtests_lab_cables_LDADD = fabtests/librig.la
