check_PROGRAMS += fabtests/hosts/host-tests
fabtests_hosts_host_tests_SOURCES = \
	fabtests/connected/desk.c \
	fabtests/faults/census.c \
	fabtests/hosts/callers.c \
	fabtests/hosts/common.c \
	fabtests/hosts/common.h \
	fabtests/hosts/limits.c \
	fabtests/hosts/names.c \
	fabtests/hosts/networks.c \
	fabtests/hosts/secrets.c
fabtests_hosts_host_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_hosts_host_tests_LDADD = fabtests/libpeers.la
