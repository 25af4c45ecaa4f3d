package guest

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// image is an initramfs in the making: a cpio archive in the "newc" format.
type image struct {
	archive bytes.Buffer
	has     map[string]bool
	roots   []string          // unpacked packages, then this machine
	modules map[string]string // the kernel's, by name
	loads   []string          // the modules added, each after those it needs
}

// buildImage writes the initramfs, and returns the path of the kernel that suits it.
func buildImage(ctx context.Context, spec Spec, initramfs string) (string, error) {
	kernelDir, err := unpackKernel(ctx)
	if err != nil {
		return "", err
	}
	im := &image{has: map[string]bool{".": true}}
	kernel, err := im.indexKernel(kernelDir)
	if err != nil {
		return "", err
	}
	for _, name := range append([]string{"busybox-static"}, spec.Packages...) {
		root, err := unpack(ctx, name)
		if err != nil {
			return "", err
		}
		im.roots = append(im.roots, root)
	}
	im.roots = append(im.roots, "/")
	for _, name := range spec.Modules {
		if err := im.addModule(name); err != nil {
			return "", fmt.Errorf("module %s: %w", name, err)
		}
	}
	for _, program := range append([]string{"busybox"}, spec.Programs...) {
		if err := im.addELF("bin/"+filepath.Base(program), program); err != nil {
			return "", fmt.Errorf("program %s: %w", program, err)
		}
	}
	im.addFile("script", []byte(spec.Script))
	im.addFile("init", []byte(initScript(im.loads, spec.Args)))
	im.addRecord("TRAILER!!!", 0, nil)
	return kernel, os.WriteFile(initramfs, im.archive.Bytes(), 0o600)
}

func (im *image) indexKernel(dir string) (kernel string, err error) {
	im.modules = map[string]string{}
	err = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if name, ok := strings.CutSuffix(filepath.Base(path), ".ko"); ok {
			im.modules[name] = path
		} else if strings.HasPrefix(name, "vmlinuz-") {
			kernel = path
		}
		return err
	})
	if err == nil && (kernel == "" || len(im.modules) == 0) {
		err = fmt.Errorf("%s holds no kernel with uncompressed modules, as Debian 12's has", dir)
	}
	return kernel, err
}

func (im *image) addModule(name string) error {
	target := "modules/" + name + ".ko"
	if im.has[target] {
		return nil
	}
	source, ok := im.modules[name]
	if !ok {
		return fmt.Errorf("the kernel has no module %s", name)
	}
	data, err := os.ReadFile(source)
	if err != nil {
		return fmt.Errorf("reading it: %w", err)
	}
	if depends := regexp.MustCompile(`\x00depends=([\w,-]+)`).FindSubmatch(data); depends != nil {
		for needed := range strings.SplitSeq(string(depends[1]), ",") {
			if err := im.addModule(needed); err != nil {
				return err
			}
		}
	}
	im.addFile(target, data)
	im.loads = append(im.loads, name)
	return nil
}

// addELF adds a program or library, and the libraries that it needs.
func (im *image) addELF(target, source string) error {
	if im.has[target] {
		return nil
	}
	data, err := im.read(source)
	if err != nil {
		return err
	}
	im.addFile(target, data)
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return fmt.Errorf("reading %s: %w", source, err)
	}
	libraries, err := file.ImportedLibraries()
	if err != nil || len(libraries) == 0 {
		return err
	}
	for _, library := range libraries {
		if err := im.addELF("lib/x86_64-linux-gnu/"+library, library); err != nil {
			return err
		}
	}
	return im.addELF("lib64/ld-linux-x86-64.so.2", "ld-linux-x86-64.so.2")
}

func (im *image) read(name string) ([]byte, error) {
	if filepath.IsAbs(name) {
		return os.ReadFile(name)
	}
	for _, root := range im.roots {
		for _, dir := range []string{"bin", "sbin", "usr/bin", "usr/sbin", "lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu"} {
			if data, err := os.ReadFile(filepath.Join(root, dir, name)); err == nil {
				return data, nil
			}
		}
	}
	return nil, fmt.Errorf("%s is neither in the guest's packages nor on this machine", name)
}

func (im *image) addFile(name string, data []byte) {
	im.addDir(path.Dir(name))
	im.addRecord(name, 0o100755, data)
}

func (im *image) addDir(name string) {
	if !im.has[name] {
		im.addDir(path.Dir(name))
		im.addRecord(name, 0o40755, nil)
	}
}

func (im *image) addRecord(name string, mode int, data []byte) {
	im.has[name] = true
	im.archive.WriteString("070701")
	// Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
	for _, field := range []int{len(im.has), mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(&im.archive, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		im.archive.Write(part)
		im.archive.Write(make([]byte, -im.archive.Len()&3))
	}
}
