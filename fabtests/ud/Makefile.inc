check_PROGRAMS += fabtests/ud/sim-tests
fabtests_ud_sim_tests_SOURCES = \
	fabtests/ud/delivery.c \
	fabtests/ud/network.c \
	fabtests/ud/network.h \
	fabtests/ud/silence.c
fabtests_ud_sim_tests_CPPFLAGS = $(fabtests_unit_unit_tests_CPPFLAGS) -I$(srcdir)/fabtests
fabtests_ud_sim_tests_LDADD = $(fabtests_unit_unit_tests_LDADD)
