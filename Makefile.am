ACLOCAL_AMFLAGS = -I build-aux/m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(FABRIC_CFLAGS) -DWEFT_SYSCONFDIR=\"$(sysconfdir)\"
AM_CFLAGS = $(WEFT_CFLAGS)

# Each folder's Makefile.inc adds to these.
noinst_LTLIBRARIES =
noinst_PROGRAMS =
check_LTLIBRARIES =
check_PROGRAMS =
TESTS =
EXTRA_DIST =

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_weft.h

include prov/Makefile.inc
include util/Makefile.inc
include man/Makefile.inc
include fabtests/bench/Makefile.inc
include fabtests/command/Makefile.inc
include fabtests/fuzz/Makefile.inc
if HAVE_CRITERION
include fabtests/unit/Makefile.inc
include fabtests/rig/Makefile.inc
include fabtests/api/Makefile.inc
include fabtests/link/Makefile.inc
include fabtests/shm/Makefile.inc
include fabtests/peers/Makefile.inc
include fabtests/connected/Makefile.inc
include fabtests/hosts/Makefile.inc
include fabtests/lab/Makefile.inc
include fabtests/faults/Makefile.inc
include fabtests/chaos/Makefile.inc
include fabtests/ud/Makefile.inc
endif

# The tarball holds all that git tracks, and the list of that, so that it can make itself again.
dist-hook:
	if test -e '$(srcdir)/.git'; then git -C '$(srcdir)' ls-files; else cat '$(srcdir)/build-aux/files'; fi \
		>'$(distdir)/build-aux/files'
	while read -r file; do \
		test -f "$(distdir)/$$file" || { $(MKDIR_P) "$(distdir)/$$(dirname "$$file")" && \
			cp -p "$(srcdir)/$$file" "$(distdir)/$$file"; } || exit; \
	done <'$(distdir)/build-aux/files'
