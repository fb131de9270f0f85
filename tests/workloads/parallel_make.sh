#!/bin/sh
# A parallel make, whose job server lives on inherited descriptors, over dynamic and static programs.
set -e
printf 'all: sub a b\nsub:\n\t+$(MAKE) -f jobs.mk c d\na c:\n\tplain_split\nb d:\n\tstatic_binary\n' > jobs.mk
PATH=${0%/*}:$PATH make -s -j3 -f jobs.mk > made.txt
[ "$(grep -c ok made.txt)" = 4 ] && echo parallel_make ok
