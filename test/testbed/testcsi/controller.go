package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync"
)

const (
	volumesPath     = "/api/v1/persistentvolumes"
	attachmentsPath = "/apis/storage.k8s.io/v1/volumeattachments"
	provisionedBy   = "pv.kubernetes.io/provisioned-by"
	// provisionerIdentity is an attribute of the volumes that this controller has made. It deletes
	// those even after a test has removed their driver.
	provisionerIdentity, ownIdentity = "storage.kubernetes.io/csiProvisionerIdentity", "testcsi"
)

type metadata struct {
	Name, Namespace, UID, DeletionTimestamp string
	Annotations                             map[string]string
}

type claim struct {
	Metadata metadata
	Spec     struct {
		AccessModes                  []string
		StorageClassName, VolumeName string
		Resources                    struct{ Requests map[string]string }
	}
}

// storageClass has these parameters:
//
//	store      the directory below volumes/ in which each claim gets its own
//	mode       that new directory's mode, in octal (0750)
//	directory  instead of store: an existing directory, used as it is and never deleted
//	csi.storage.k8s.io/fstype
//	mountPermissions, attachPermissions  become the volume's attributes
type storageClass struct {
	Provisioner, ReclaimPolicy string
	Parameters                 map[string]string
	MountOptions               []string
}

type volume struct {
	Metadata metadata
	Spec     struct {
		CSI struct {
			VolumeHandle     string
			VolumeAttributes map[string]string
		}
		PersistentVolumeReclaimPolicy string
	}
	Status struct{ Phase string }
}

type attachment struct {
	Metadata metadata
	Spec     struct{ Attacher string }
	Status   struct{ Attached bool }
}

// controller does the work of the external-provisioner and external-attacher sidecars.
type controller struct {
	api              *api
	volumes, drivers string
}

// serves leaves other drivers' claims and attachments to a real driver that runs beside this one.
func (c controller) serves(driver string) bool {
	file, err := os.Stat(filepath.Join(c.drivers, driver))
	return err == nil && !file.IsDir()
}

func control(ctx context.Context, log *slog.Logger, state, server string) error {
	client, err := newAPI(state, server)
	if err != nil {
		return err
	}
	c := controller{client, filepath.Join(state, "volumes"), filepath.Join(state, "drivers")}
	var loops sync.WaitGroup
	loops.Go(func() { follow(ctx, log, client, "/api/v1/persistentvolumeclaims", c.provision) })
	loops.Go(func() { follow(ctx, log, client, volumesPath, c.reclaim) })
	loops.Go(func() { follow(ctx, log, client, attachmentsPath, c.attach) })
	loops.Wait()
	return nil
}

func (c controller) provision(ctx context.Context, pvc claim) error {
	if pvc.Spec.VolumeName != "" || pvc.Metadata.DeletionTimestamp != "" ||
		!c.serves(pvc.Metadata.Annotations["volume.kubernetes.io/storage-provisioner"]) {
		return nil
	}
	var class storageClass
	if err := c.api.get(ctx, "/apis/storage.k8s.io/v1/storageclasses/"+pvc.Spec.StorageClassName, &class); err != nil {
		return err
	}
	name, handle := "pvc-"+pvc.Metadata.UID, class.Parameters["directory"]
	if handle == "" {
		handle = filepath.Join(cmp.Or(class.Parameters["store"], "local"), name)
		if err := c.makeDirectory(handle, cmp.Or(class.Parameters["mode"], "0750")); err != nil {
			return err
		}
	}
	attributes := object{provisionerIdentity: ownIdentity}
	for _, habit := range []string{mountPermissions, attachPermissions} {
		if mode := class.Parameters[habit]; mode != "" {
			attributes[habit] = mode
		}
	}
	return c.api.write(ctx, http.MethodPost, volumesPath, object{
		"metadata": object{"name": name, "annotations": object{provisionedBy: class.Provisioner}},
		"spec": object{
			"capacity":                      pvc.Spec.Resources.Requests,
			"accessModes":                   pvc.Spec.AccessModes,
			"storageClassName":              pvc.Spec.StorageClassName,
			"mountOptions":                  class.MountOptions,
			"persistentVolumeReclaimPolicy": class.ReclaimPolicy,
			"claimRef": object{
				"apiVersion": "v1", "kind": "PersistentVolumeClaim",
				"namespace": pvc.Metadata.Namespace, "name": pvc.Metadata.Name, "uid": pvc.Metadata.UID,
			},
			"csi": object{
				"driver": class.Provisioner, "volumeHandle": handle, "volumeAttributes": attributes,
				"fsType": class.Parameters["csi.storage.k8s.io/fstype"],
			},
		},
	})
}

func (c controller) makeDirectory(handle, octalMode string) error {
	dir := filepath.Join(c.volumes, handle)
	switch err := os.Mkdir(dir, 0o700); {
	case errors.Is(err, os.ErrExist):
		return nil // It may be in use by now.
	case err != nil:
		return err
	}
	return chmodTop(dir, octalMode)
}

func (c controller) reclaim(ctx context.Context, pv volume) error {
	if pv.Status.Phase != "Released" || pv.Spec.PersistentVolumeReclaimPolicy != "Delete" ||
		pv.Spec.CSI.VolumeAttributes[provisionerIdentity] != ownIdentity || pv.Metadata.DeletionTimestamp != "" {
		return nil
	}
	if err := c.api.write(ctx, http.MethodDelete, volumesPath+"/"+pv.Metadata.Name, nil); err != nil {
		return err
	}
	if handle := pv.Spec.CSI.VolumeHandle; filepath.IsLocal(handle) && filepath.Base(handle) == pv.Metadata.Name {
		return os.RemoveAll(filepath.Join(c.volumes, handle))
	}
	return nil
}

// attach is needed by drivers without a CSIDriver object, which kubelet takes for attachable.
func (c controller) attach(ctx context.Context, a attachment) error {
	if a.Status.Attached || !c.serves(a.Spec.Attacher) {
		return nil
	}
	return c.api.write(ctx, http.MethodPatch, attachmentsPath+"/"+a.Metadata.Name+"/status", object{"status": object{"attached": true}})
}
