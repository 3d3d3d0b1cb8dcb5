prov_libweft_la_SOURCES += \
	include/weft/link/listener.h \
	include/weft/link/nic.h \
	include/weft/link/site.h \
	prov/link/interface.c \
	prov/link/interface.h \
	prov/link/site.c \
	prov/link/sysfs.c \
	prov/link/sysfs.h \
	prov/link/verbs/choice.c \
	prov/link/verbs/choice.h \
	prov/link/verbs/port.c \
	prov/link/verbs/port.h
