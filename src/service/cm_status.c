/* Listeners and connections, for `anyverbs listeners` and `anyverbs status`. */
#include "service/cm_endpoint.h"
#include "util/names.h"

void cm_handle_list(struct request *request)
{
	struct cm_list wanted = *(const struct cm_list *)request->body;
	struct cm_listener found[CM_MAX_LISTENERS];
	size_t count = 0;

	table_for_each(node, &cm_endpoints) {
		const struct endpoint *endpoint = container_of(node, struct endpoint, node);
		const struct cm_binding *binding = &endpoint->port.binding;

		if (!binding->is_listening || (wanted.port && wanted.port != binding->port))
			continue;
		if (wanted.skip)
			wanted.skip--;
		else if (count < CM_MAX_LISTENERS)
			found[count++] = (struct cm_listener){ *binding, endpoint->client->pid,
							       endpoint->port.device };
	}
	request_reply(request, found, count * sizeof(*found), -1);
}

static json_t *describe_peer(const struct cm_connection *connection)
{
	const struct endpoint *other = cm_find_peer(connection);

	return json_pack("{s:s,s:I,s:o}", "address", gid_format(&connection->peer.route.dgid).text,
			 "qp", (json_int_t)connection->remote_qp, "pid",
			 other ? json_integer(client_pid(other->client)) : json_null());
}

static json_t *describe_endpoint(const struct endpoint *endpoint)
{
	static const char *const states[CM_STATE_COUNT] = {
		[CM_IDLE] = "idle",
		[CM_REQ_SENT] = "REQ sent",
		[CM_REQ_RECEIVED] = "REQ received",
		[CM_REP_SENT] = "REP sent",
		[CM_REP_RECEIVED] = "REP received",
		[CM_ESTABLISHED] = "established",
		[CM_DREQ_SENT] = "DREQ sent",
		[CM_DREQ_RECEIVED] = "DREQ received",
		[CM_SIDR_SENT] = "SIDR sent",
		[CM_SIDR_RECEIVED] = "SIDR received",
		[CM_TIMEWAIT] = "timewait",
		[CM_CLOSED] = "closed",
	};
	const struct cm_binding *binding = &endpoint->port.binding;
	const struct cm_connection *connection = endpoint->connection;
	const char *unconnected = binding->is_listening ? "listening" : "bound";
	const union ibv_gid *address =
		connection ? &connection->peer.route.sgid : &binding->address;

	return json_pack("{s:i,s:s,s:o,s:s,s:o}", "pid", client_pid(endpoint->client), "address",
			 gid_is_zero(address) ? "*" : gid_format(address).text, "port",
			 binding->port ? json_integer(binding->port) : json_null(), "state",
			 connection ? name_in(states, connection->state) : unconnected, "peer",
			 connection ? describe_peer(connection) : json_null());
}

void cm_describe(json_t *status)
{
	json_t *connections = json_array();

	table_for_each(node, &cm_endpoints)
		json_array_append_new(connections,
				      describe_endpoint(container_of(node, struct endpoint, node)));
	json_object_set_new(status, "connections", connections);
}
