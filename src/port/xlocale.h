/* conda-forge's PostgreSQL headers include this one, which glibc no longer has. */
#include <locale.h>
