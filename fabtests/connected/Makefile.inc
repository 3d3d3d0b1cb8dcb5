check_PROGRAMS += fabtests/connected/connected-tests
fabtests_connected_connected_tests_SOURCES = \
	fabtests/connected/calls.c \
	fabtests/connected/crowd.c \
	fabtests/connected/endings.c \
	fabtests/connected/threads.c \
	fabtests/connected/transfers.c
fabtests_connected_connected_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_connected_connected_tests_LDADD = fabtests/librig.la
