prov_libweft_la_SOURCES += \
	include/weft/link/listener.h \
	include/weft/link/nic.h \
	include/weft/link/site.h \
	prov/link/verbs/port.h
