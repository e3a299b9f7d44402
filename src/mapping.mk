# Reading events out of the application's own columns.
LIBRARY_FILES += src/core/column_forms.h
LIBRARY_FILES += src/store/mapping.c src/store/mapping.h
LIBRARY_FILES += src/store/marking.c src/store/marking.h
LIBRARY_FILES += src/store/pgoutput.c src/store/pgoutput.h
LIBRARY_FILES += src/store/spool.c src/store/spool.h
LIBRARY_FILES += src/store/table.c src/store/table.h
SQL_FILES += src/store/sql/capture/existing.sql
SQL_FILES += src/store/sql/adopted/merged_headers.sql
SQL_FILES += src/store/sql/adopted/table.sql
SQL_FILES += src/store/sql/adopted/table_columns.sql
SQL_FILES += src/store/sql/adopted/time_from_count.sql
SQL_FILES += src/store/sql/schema/v2_mapping.sql
