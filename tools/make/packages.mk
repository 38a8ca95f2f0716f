# The source archive and the Debian package, both left in build/.

RELEASE := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" vamana_gpu.control)

.PHONY: dist deb
dist:
	@git diff --quiet HEAD || echo 'The archive holds the last commit, without your changes.' >&2
	git archive --prefix=vamana_gpu-$(RELEASE)/ --output=build/vamana_gpu-$(RELEASE).zip HEAD

deb: all
	rm -rf build/deb
	$(MAKE) install DESTDIR='$(CURDIR)/build/deb'
	tools/deb build/deb $(MAJORVERSION) $(RELEASE)
