/*
 * QP 1: every management datagram enters and leaves the service here. One for this host is queued
 * and comes back in, so both ends of a local connection run the whole protocol.
 */
#pragma once

#include "control/cm.h"
#include "wire/burst.h"
#include "wire/cm.h"

#define GSI_QP 1
#define GSI_QKEY 0x80010000u

/* The header of the next packet that carries a MAD. */
struct burst mad_burst(void);

/* For the network link: `origin` is the packet's addressing, with the sender as its source. */
void mad_receive_from_network(const struct route *origin, const uint8_t mad[CM_MAD_BYTES]);

/* Never delivers before it returns. */
void mad_send(const struct cm_peer *peer, const uint8_t mad[CM_MAD_BYTES]);

/* The connection manager's handler. */
void cm_service_receive(const struct cm_peer *sender, const uint8_t mad[CM_MAD_BYTES]);
