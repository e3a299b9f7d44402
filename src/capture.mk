# Logical capture.
LIBRARY_FILES += src/store/capture.c src/store/capture.h
LIBRARY_FILES += src/store/relations.c src/store/relations.h
LIBRARY_FILES += src/store/slot.c src/store/slot.h
LIBRARY_FILES += src/store/stream.c src/store/stream.h
LIBRARY_FILES += src/daemon/capturer.c src/daemon/capturer.h
COMMAND_FILES += src/cli/capture.c src/cli/capture.h
SQL_FILES += src/store/sql/capture/claim.sql
SQL_FILES += src/store/sql/capture/evict.sql
SQL_FILES += src/store/sql/capture/find.sql
SQL_FILES += src/store/sql/capture/inspect.sql
SQL_FILES += src/store/sql/capture/no_timeouts.sql
SQL_FILES += src/store/sql/capture/publish.sql
SQL_FILES += src/store/sql/capture/register.sql
SQL_FILES += src/store/sql/capture/rewritten.sql
SQL_FILES += src/store/sql/schema/capture.sql
SQL_FILES += src/store/sql/schema/v2_capture.sql
