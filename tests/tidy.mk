# Read after a build's Makefile: `make -f Makefile -f .../tidy.mk tidy/src/main.c` runs clang-tidy on that file, with
# the include paths and definitions of all targets together, and those of the example plugins.
TIDY_FLAGS = -std=gnu11 $(DEFS) $(DEFAULT_INCLUDES) -include config.h $(shell $(PKG_CONFIG) --cflags hiredis) \
	$(filter -I% -D%,$(foreach name,$(filter %_CPPFLAGS %_CFLAGS,$(.VARIABLES)),$($(name))))

tidy/%:
	clang-tidy --quiet $(srcdir)/$* -- -fno-caret-diagnostics $(patsubst -I/usr/%,-isystem/usr/%,$(TIDY_FLAGS))
