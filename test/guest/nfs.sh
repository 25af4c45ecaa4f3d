# shellcheck shell=bash
# NFS servers for the guest's own client, on its loopback interface. Each has the exports
# "trusting"; "squashing", which squashes root; "mapping", which maps all users to
# nobody; and "mapping-to-100", which gives nobody the group 100.

configure_rpc() {
	printf 'tcp 6 TCP\nudp 17 UDP\n' >/etc/protocols
	printf 'sunrpc 111/tcp portmapper\nsunrpc 111/udp portmapper\nnfs 2049/tcp\nnfs 2049/udp\n' >/etc/services
	cat >/etc/netconfig <<-END
		udp tpi_clts v inet udp - -
		tcp tpi_cots_ord v inet tcp - -
		local tpi_cots_ord - loopback - - -
	END
	# The client maps owners that a server sends as names.
	echo 'create id_resolver * * /usr/sbin/nfsidmap -t 600 %k %d' >/etc/request-key.conf
	printf '[General]\nDomain = localdomain\n[Mapping]\nNobody-User = nobody\nNobody-Group = nogroup\n' >/etc/idmapd.conf
}

# start_nfsd serves /export with the kernel's server. It is the root of NFSv4.
start_nfsd() {
	local dir
	configure_rpc
	modprobe -a nfsd nfsv3 nfsv4
	# Debian's own settings, with manage-gids: the server looks up the groups of a user whom it knows, such as this one.
	cp /usr/share/nfs-common/conffiles/nfs.conf /etc/
	echo known:x:1500:1500::/:/bin/sh >>/etc/passwd
	cat >/etc/exports <<-END
		/export 127.0.0.1(ro,no_subtree_check,fsid=0)
		/export/trusting 127.0.0.1(rw,no_subtree_check,fsid=1,no_root_squash)
		/export/trusting/outer/nested 127.0.0.1(rw,no_subtree_check,fsid=3,no_root_squash,nohide)
		/export/squashing 127.0.0.1(rw,no_subtree_check,fsid=2,root_squash)
		/export/mapping 127.0.0.1(rw,no_subtree_check,fsid=5,all_squash)
		/export/mapping-to-100 127.0.0.1(rw,no_subtree_check,fsid=6,all_squash,anongid=100)
	END
	for dir in /export /export/trusting /export/trusting/outer/nested /export/{squashing,mapping,mapping-to-100}; do
		mkdir -p "$dir"
		mount -t tmpfs -o mode=755 tmpfs "$dir"
	done
	mkdir -p /var/lib/nfs/{v4recovery,sm,sm.bak} /run/rpcbind
	touch /var/lib/nfs/{etab,rmtab}
	mount -t nfsd nfsd /proc/fs/nfsd
	rpcbind
	rpc.statd --no-notify
	exportfs -r
	rpc.mountd
	start_nfsd_threads
}

start_nfsd_threads() {
	rpc.nfsd 8
	# There is no state to reclaim, and the grace period would hold every open for 90 s.
	# The kernel refuses the write if a returning client has ended that period already.
	echo Y >/proc/fs/nfsd/v4_end_grace || grep -qx Y /proc/fs/nfsd/v4_end_grace
}

# exec_ganesha NAME PORT NFSV4-SETTINGS serves /NAME with NFS-Ganesha, in the foreground.
exec_ganesha() {
	if ! mountpoint -q "/$1"; then # Its VFS backend does not export tmpfs.
		truncate -s 400M "/var/$1.img"
		mkfs.ext4 -q -N 60000 "/var/$1.img"
		mount --mkdir -o loop "/var/$1.img" "/$1"
		mkdir -p "/$1"/{trusting,squashing,mapping,mapping-to-100} /var/lib/nfs/ganesha
	fi
	cat >"/etc/$1.conf" <<-END
		NFS_CORE_PARAM { NFS_Port = $2; Bind_addr = 127.0.0.1; Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; Enable_UDP = false; }
		NFSV4 { Graceless = true; Minor_Versions = 1, 2; Server_Scope = "$1"; $3 }
		NFS_KRB5 { Active_krb5 = false; }
		# Tests change the files behind its back.
		EXPORT_DEFAULTS { Access_Type = RW; SecType = sys; Attr_Expiration_Time = 0; }
		MDCACHE { Dir_Chunk = 0; }
		EXPORT { Export_Id = 1; Path = /$1/trusting; Pseudo = /trusting; Squash = None; FSAL { Name = VFS; } }
		EXPORT { Export_Id = 2; Path = /$1/squashing; Pseudo = /squashing; Squash = Root; FSAL { Name = VFS; } }
		EXPORT { Export_Id = 3; Path = /$1/mapping; Pseudo = /mapping; Squash = All; FSAL { Name = VFS; } }
		EXPORT { Export_Id = 4; Path = /$1/mapping-to-100; Pseudo = /mapping-to-100; Squash = All; Anonymous_Gid = 100; FSAL { Name = VFS; } }
	END
	# The client takes servers with one host name for one server.
	echo "127.0.0.$(($2 % 100)) $1" >>/etc/hosts
	exec unshare --uts sh -c 'hostname "$0" && exec ganesha.nfsd -F -f "/etc/$0.conf" -L STDOUT -p "/run/$0.pid"' "$1"
}
