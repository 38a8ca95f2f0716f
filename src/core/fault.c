#include "core/fault.h"

#include <stdarg.h>
#include <stdio.h>

bool
vamana_fail(VamanaFault *fault, VamanaStatus status, const char *format, ...)
{
	va_list arguments;

	fault->status = status;
	va_start(arguments, format);
	(void) vsnprintf(fault->detail, sizeof(fault->detail), format, arguments);
	va_end(arguments);
	return false;
}
