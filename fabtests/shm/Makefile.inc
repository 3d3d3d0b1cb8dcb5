check_PROGRAMS += fabtests/shm/shm-tests
fabtests_shm_shm_tests_SOURCES = \
	fabtests/shm/closing.c \
	fabtests/shm/copies.c \
	fabtests/shm/finding.c \
	fabtests/shm/kill.c \
	fabtests/shm/latches.c \
	fabtests/shm/mailbox.c \
	fabtests/shm/regions.c \
	fabtests/shm/setup.c \
	fabtests/shm/views.c \
	fabtests/shm/waking.c \
	fabtests/shm/windows.c
fabtests_shm_shm_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_shm_shm_tests_LDADD = fabtests/librig.la
