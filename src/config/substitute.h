#pragma once

#include "base/error.h"

/* Replaces ${NAME} with a variable (see environment.h), ${file:PATH} with a file's content less its last line break,
 * and $${ with ${. A relative PATH starts at the directory of `ini_path`. */
char *substitute(const char *text, const char *ini_path, GError **error);
