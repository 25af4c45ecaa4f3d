#!/bin/sh
# Runs in the guest: serves tmpfs exports over loopback, then runs its arguments.

printf 'root:x:0:0::/:/bin/sh\n_rpc:x:100:65534::/:/bin/sh\n' >/etc/passwd
printf 'tcp 6 TCP\nudp 17 UDP\n' >/etc/protocols
printf 'sunrpc 111/tcp portmapper\nsunrpc 111/udp portmapper\nnfs 2049/tcp\nnfs 2049/udp\n' >/etc/services
cat >/etc/netconfig <<-END
	udp tpi_clts v inet udp - -
	tcp tpi_cots_ord v inet tcp - -
	local tpi_cots_ord - loopback - - -
END
cat >/etc/exports <<-END
	/export 127.0.0.1(ro,no_subtree_check,fsid=0)
	/export/trusting 127.0.0.1(rw,no_subtree_check,fsid=1,no_root_squash)
	/export/trusting/outer/nested 127.0.0.1(rw,no_subtree_check,fsid=3,no_root_squash,nohide)
	/export/squashing 127.0.0.1(rw,no_subtree_check,fsid=2,root_squash)
END
for dir in /export /export/trusting /export/trusting/outer/nested /export/squashing; do
	mkdir -p "$dir"
	mount -t tmpfs -o mode=755 tmpfs "$dir"
done
mkdir -p /var/lib/nfs/v4recovery /run/rpcbind
ln -s /run /var/run
touch /var/lib/nfs/etab /var/lib/nfs/rmtab
mount -t nfsd nfsd /proc/fs/nfsd

rpcbind
exportfs -r
rpc.mountd
rpc.nfsd 8
# There is no state to reclaim, and the grace period would hold every open for 90 s.
echo Y >/proc/fs/nfsd/v4_end_grace

exec "$@"
