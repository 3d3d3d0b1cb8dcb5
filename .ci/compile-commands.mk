# Read after the project's Makefile: prints "FILE ENTRY" for each C file, where ENTRY is its
# object in clang's compile database, with the flags that automake gives the file's target.

json = $(subst ",\",$(subst \,\\,$1))
entry = $(info $1 {"directory": "$(CURDIR)", "file": "$(srcdir)/$1", \
	"command": "$(call json,cc $2 -c $(srcdir)/$1)"})
own_or_common = $(if $(filter undefined,$(origin $1_$2)),$(AM_$2),$($1_$2))
flags_of = $(DEFS) $(DEFAULT_INCLUDES) $(call own_or_common,$1,CPPFLAGS) $(call own_or_common,$1,CFLAGS)
targets = $(patsubst %_SOURCES,%,$(filter-out DIST_SOURCES,$(filter %_SOURCES,$(.VARIABLES))))

# These are built by each library's own mpicc.
mpi_sources = $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/fabtests/mpi/*.c $(srcdir)/examples/*.c)) \
	fabtests/bench/mpi.c
mpi_flags = $(call flags_of,mpi) $(patsubst -I%,-isystem%,$(shell pkg-config --cflags ompi-c))

.PHONY: compile-commands
compile-commands:
	$(foreach target,$(targets),$(foreach file,$(filter %.c,$($(target)_SOURCES)), \
		$(call entry,$(file),$(call flags_of,$(target)))))
	$(foreach file,$(mpi_sources),$(call entry,$(file),$(mpi_flags)))
