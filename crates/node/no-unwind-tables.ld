/* Keeps the build with glibc under 2 MB. A panic aborts the node program and no thread is ever
   cancelled, so nothing reads these tables. The start-up files refer to their own, so those stay. */
SECTIONS { /DISCARD/ : { *(EXCLUDE_FILE(*crtbegin*.o *crtend*.o) .eh_frame) } } INSERT AFTER .text;
