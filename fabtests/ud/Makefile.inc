check_PROGRAMS += fabtests/ud/sim-tests
fabtests_ud_sim_tests_SOURCES = \
	fabtests/rig/runner.c \
	fabtests/ud/delivery.c \
	fabtests/ud/network.c \
	fabtests/ud/network.h \
	fabtests/ud/replay.c \
	fabtests/ud/silence.c
fabtests_ud_sim_tests_CPPFLAGS = $(fabtests_unit_unit_tests_CPPFLAGS) -I$(srcdir)/fabtests
fabtests_ud_sim_tests_LDADD = $(fabtests_unit_unit_tests_LDADD)

check_PROGRAMS += fabtests/ud/ud-tests
fabtests_ud_ud_tests_SOURCES = \
	fabtests/api/paths.c \
	fabtests/api/progress.c \
	fabtests/rig/tap.c \
	fabtests/ud/contact.c \
	fabtests/ud/mishaps.c \
	fabtests/ud/setup.c
fabtests_ud_ud_tests_CPPFLAGS = $(RIG_CPPFLAGS) -I$(srcdir)/prov
fabtests_ud_ud_tests_LDFLAGS = -no-install -export-dynamic
fabtests_ud_ud_tests_LDADD = fabtests/lab/libinterposer.la fabtests/librig.la $(VERBS_LIBS) -ldl
