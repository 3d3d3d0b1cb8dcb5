# -rpath makes libtool build a shared library, although it is never installed.
check_LTLIBRARIES += fabtests/command/libspoiler.la
fabtests_command_libspoiler_la_SOURCES = fabtests/command/spoiler.c
fabtests_command_libspoiler_la_LDFLAGS = -rpath $(libdir) -avoid-version
fabtests_command_libspoiler_la_LIBADD = -ldl
