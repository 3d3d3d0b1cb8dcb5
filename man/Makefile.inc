nodist_man7_MANS = man/fi_weft.7
CLEANFILES = man/fi_weft.7

man/fi_weft.7: man/fi_weft.7.in man/include.awk docs/connections.md docs/counters.md docs/limits.md \
		docs/settings.md Makefile
	@$(MKDIR_P) man
	$(AM_V_GEN)$(AWK) -v root='$(srcdir)' -v version='$(VERSION)' -f $(srcdir)/man/include.awk \
		$(srcdir)/man/fi_weft.7.in >$@.part && mv $@.part $@
