check_PROGRAMS += fabtests/hosts/host-tests
fabtests_hosts_host_tests_SOURCES = \
	fabtests/hosts/addresses.c \
	fabtests/hosts/callers.c \
	fabtests/hosts/limits.c \
	fabtests/hosts/names.c \
	fabtests/hosts/networks.c \
	fabtests/hosts/secrets.c \
	fabtests/hosts/subflows.c
fabtests_hosts_host_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_hosts_host_tests_LDADD = fabtests/librig.la
EXTRA_fabtests_hosts_host_tests_DEPENDENCIES = util/weft
