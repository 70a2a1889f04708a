#include "util/aperture.h"

#include <sys/mman.h>
#include <unistd.h>

#include "util/local.h"

bool aperture_open(struct aperture *aperture, int descriptor, size_t file_size, size_t start)
{
	size_t page = getpagesize();

	aperture->start = start - start % page;
	aperture->memory = local_memory_map_part(descriptor, file_size, aperture->start, page);
	aperture->end = aperture->memory ? aperture->start + page : 0;
	return aperture->memory;
}

void aperture_close(struct aperture *aperture)
{
	if (aperture->memory)
		munmap(aperture->memory, aperture->end - aperture->start);
	*aperture = (struct aperture){ 0 };
}

bool aperture_widen(struct aperture *aperture, size_t end)
{
	if (!aperture->memory)
		return false;

	/* Whatever passes the end of the file is never read. */
	size_t size = next_power_of_two(end - aperture->start);
	void *memory =
		mremap(aperture->memory, aperture->end - aperture->start, size, MREMAP_MAYMOVE);

	if (memory == MAP_FAILED)
		return false;
	aperture->memory = memory;
	aperture->end = aperture->start + size;
	return true;
}
