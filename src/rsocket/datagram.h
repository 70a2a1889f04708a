/*
 * Datagram rsockets, as rdma-core speaks them. Each has a real UDP socket, which holds its port.
 * Datagrams go over that, with the sender's QP number, until the peer has answered with its own;
 * from then on they go between UD QPs.
 */
#pragma once

#include "rsocket/socket.h"

struct rsocket *datagram_create(int family);
int datagram_udp_socket(struct rsocket *socket);
