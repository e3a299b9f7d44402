# The inbox, the roles, and the file of variables.
LIBRARY_FILES += src/config/environment.c src/config/environment.h
LIBRARY_FILES += src/store/grants.c src/store/grants.h
LIBRARY_FILES += src/store/intake.c src/store/intake.h
LIBRARY_FILES += src/store/quarantine.c src/store/quarantine.h
LIBRARY_FILES += src/daemon/inbox.c src/daemon/inbox.h
LIBRARY_FILES += src/daemon/inboxes.c src/daemon/inboxes.h
SQL_FILES += src/store/sql/inbox_recall.sql
SQL_FILES += src/store/sql/inbox_report.sql
SQL_FILES += src/store/sql/missing_grants.sql
SQL_FILES += src/store/sql/operator/count_quarantined.sql
SQL_FILES += src/store/sql/operator/quarantined.sql
SQL_FILES += src/store/sql/operator/release_quarantined.sql
SQL_FILES += src/store/sql/schema/inbox.sql
SQL_FILES += src/store/sql/schema/v2_inbox.sql
SQL_FILES += src/store/sql/schema/v2_roles.sql
